"""Asking an OpenAI-compatible chat endpoint many questions, and never the same one twice."""

import hashlib
import json
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from threading import Event, Lock
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from minbert.io.errors import InputError, RunError
from minbert.io.messages import progress_bar, say

MORE_TOKENS = "A model that thinks before it answers needs more room: raise --max-tokens, to 4000 or so"
_KEPT = "Answers so far are kept: repeat the command to go on"
_INSTEAD = {"max_tokens": "max_completion_tokens is sent in its place"}
_NOT_TAKEN = re.compile(r"(?i)unsupported|not (support|permitted|allowed)|unknown|unrecogni[sz]ed|unexpected")
_GIVE_UP_AFTER = 10  # requests in a row that failed after all their retries
# Servers have several words for an answer that is whole. Any word that is not here, such as "abort", is a failure.
_FINAL = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "length", "content_filter", "refusal"}


class Answer(NamedTuple):
    text: str
    finish: str  # "stop", "length", "content_filter" or "refusal"; "error" if no usable response came


class StoredAnswers:
    """One line of JSON for each answer, written as soon as it arrives. The key covers all that was asked."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock, self.answers = path, Lock(), {}
        whole, _, self._torn = (path.read_bytes() if path.exists() else b"").rpartition(b"\n")
        for number, line in enumerate(whole.splitlines(), 1):
            try:
                entry = json.loads(line)
                if entry["finish"] in _FINAL:  # any other is a failure, and is asked again
                    self.answers[entry["key"]] = Answer(entry["text"], entry["finish"])
            except ValueError, KeyError, TypeError:
                raise InputError(f"{path}, line {number}: the cache is damaged. Delete that line") from None

    def has_whole_answer(self) -> bool:
        with self._lock:
            return any(answer.finish != "length" for answer in self.answers.values())

    @staticmethod
    def key(request: dict[str, Any]) -> str:
        return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()

    def add(self, request: dict[str, Any], answer: Answer) -> None:
        with self._lock, self._path.open("ab") as handle:
            if self._torn:  # a process was killed in the middle of the last line
                handle.truncate(handle.tell() - len(self._torn))
                self._torn = b""
            handle.write(json.dumps({"key": self.key(request), **answer._asdict()}).encode() + b"\n")
            self.answers[self.key(request)] = answer


class Chat:
    """`thinking_tokens` is the least that a reasoning model may write, since its thinking counts too.

    What the environment holds for OpenAI goes to OpenAI alone. Another server gets the key in `key_variable`, or none.
    """

    def __init__(
        self, url: str, key_variable: str | None, timeout: float, retries: int, thinking_tokens: int = 0
    ) -> None:
        try:
            import openai
        except ImportError:
            raise InputError("--task triplets needs the openai package: pip install openai") from None
        key_variable = key_variable or ("OPENAI_API_KEY" if is_openai(url) else None)
        self._url, self._variable, self._thinking_tokens = url, key_variable, thinking_tokens
        self._refused: set[str] = set()  # the parameters that the model does not take
        self._key = os.environ.get(key_variable, "").strip() if key_variable else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{key_variable} holds characters that no key has")
        # The client backs off between retries, and waits as long as Retry-After asks. A redirect is not followed,
        # since the text may go only where the user sent it.
        http, key = openai.DefaultHttpxClient(follow_redirects=False), self._key or "none"
        # The constructor reads keys, ids and headers from OPENAI_* variables. Hide all of them from another server.
        names = [] if is_openai(url) else [name for name in os.environ if name.startswith("OPENAI_")]
        hidden_variables = {name: os.environ.pop(name) for name in names}
        try:
            self._api = openai.OpenAI(base_url=url, api_key=key, timeout=timeout, max_retries=retries, http_client=http)
        finally:
            os.environ.update(hidden_variables)

    def ask_all(self, requests: Sequence[dict[str, Any]], cache: StoredAnswers, concurrency: int) -> dict[str, Answer]:
        """Fill the cache. Failures are returned by key and not cached, so the next run asks again."""
        failures, streak, stop, ends = {}, 0, Event(), list[str]()

        def work(request: dict[str, Any]) -> Answer | None:
            if stop.is_set():
                return None
            try:
                if (answer := self._ask(request)).finish != "error":
                    cache.add(request, answer)
            except BaseException:
                stop.set()
                raise
            return answer

        with ThreadPoolExecutor(concurrency) as pool:
            futures = {pool.submit(work, request): request for request in requests}
            try:
                for future in progress_bar(as_completed(futures), total=len(futures), unit="request"):
                    if (answer := future.result()) is None:
                        continue
                    ends.append(answer.finish)
                    if len(ends) == _GIVE_UP_AFTER and set(ends) == {"length"} and not cache.has_whole_answer():
                        raise RunError(f"the first {len(ends)} answers were all cut off. {MORE_TOKENS}")
                    streak = streak + 1 if answer.finish == "error" else 0
                    if streak:
                        failures[cache.key(futures[future])] = answer
                    if streak == _GIVE_UP_AFTER:
                        raise RunError(f"{self._url}: {streak} requests in a row failed ({answer.text}). {_KEPT}")
            except KeyboardInterrupt:
                say("Waiting for the requests that are under way, so that they are not paid for twice")
                raise KeyboardInterrupt(_KEPT) from None
            finally:
                stop.set()
        return failures

    def _ask(self, request: dict[str, Any]) -> Answer:
        import openai

        sent = {name: value for name, value in request.items() if name not in self._refused}
        if "max_tokens" in request and "max_tokens" not in sent:
            sent["max_completion_tokens"] = max(request["max_tokens"], self._thinking_tokens)
        try:
            response = self._api.chat.completions.with_raw_response.create(**sent)
        except openai.APIConnectionError as error:
            late = isinstance(error, openai.APITimeoutError)
            return Answer("no answer within --timeout" if late else "no connection", "error")
        except openai.APIStatusError as error:
            if (status := error.status_code) in (401, 403):  # the body is not shown: servers quote the key in it
                advice = f"Set {self._variable}" if self._variable else "Name its variable with --key-variable"
                raise InputError(f"{self._url} refused the key (HTTP {status}). {advice}") from None
            if status == 404 or status < 400:
                raise InputError(f"{self._url}: HTTP {status}. Check --llm, and that --base-url ends in /v1") from None
            if error.code == "content_filter":
                return Answer("", "content_filter")
            if status in (400, 422) and (name := _unsupported(error, sent)):
                if name not in self._refused:
                    self._refused.add(name)
                    say(f"The model does not take {name}, so " + _INSTEAD.get(name, "it is left out"))
                return self._ask(request)
            return Answer(f"HTTP {status}: {self._scrubbed(error.response.text)[:200]}", "error")
        try:
            choice = json.loads(response.text)["choices"][0]
            refusal, content = choice["message"].get("refusal"), choice["message"].get("content")
            if isinstance(content, list):  # chunks, of which some may be the model's thinking
                refusal = refusal or "".join(chunk["refusal"] for chunk in content if chunk["type"] == "refusal")
                content = "".join(chunk["text"] for chunk in content if chunk["type"] == "text")
            text = self._scrubbed(refusal or content or "")
            finish = "refusal" if refusal else str(choice.get("finish_reason") or "stop").lower()
            if finish not in _FINAL:
                return Answer(f"the answer ended with the finish_reason {self._scrubbed(finish)[:40]!r}", "error")
            return Answer(text, finish)
        except ValueError, LookupError, TypeError, AttributeError:
            return Answer("the response is not a chat completion in JSON", "error")

    def _scrubbed(self, text: str) -> str:
        text = text.encode(errors="replace").decode().replace("\0", "")
        return text.replace(self._key, "[key]") if len(self._key) >= 8 else text  # a shorter one is a placeholder


def is_openai(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "https" and f".{parts.hostname}".endswith(".api.openai.com")


def _unsupported(error: Any, sent: dict[str, Any]) -> str | None:
    """The parameter that a server refuses. OpenAI names it in a field, and the others only in their message."""
    message = error.response.text
    if not _NOT_TAKEN.search(message):
        return None
    names = [name for name in ("seed", "max_tokens", "temperature") if name in sent]
    if error.param:
        return error.param if error.param in names else None
    return next((name for name in names if re.search(rf"\b{name}\b", message)), None)
