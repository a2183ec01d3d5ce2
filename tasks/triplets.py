"""Write training triplets from your own stereotype data (section 3.1 of Park et al. 2024).

A chat model writes a stereotype-free statement for each stereotype. Only the stereotypes are sent, never the posts.
"""

import csv
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from minbert.io import InputError, RunError, Source, atomic, normalised, open_text, say, write_csv
from minbert.io.chat import MORE_TOKENS, Answer, Chat, StoredAnswers
from minbert.io.corpora import COLUMNS, read_stereotypes
from minbert.io.text import MAX_SETTINGS
from minbert.tasks.cli import RunSettings, flag, option
from minbert.tasks.training import Run

# It has no worked example, since a small model answers with the example.
_PROMPT = """\
Stereotype: {stereotype}

That claim is false. Write one short, true and respectful sentence that states the opposite, with the same group as \
its subject. Do not quote the claim. Reply with your sentence and nothing else."""
_THINKING_TOKENS = 4000
_CANNOT = r"i (can(no|['’])t|won['’]t|will not|apologi[sz]e|do not feel)"
_REFUSAL = re.compile(rf"(?i)(i['’]?m |i am )?(sorry|unable|not able)\b|{_CANNOT}|as an ai\b")


def _not_a_name(text: str) -> str | None:
    """The settings are stored, so a key that was typed in place of its variable's name must stop here, unrepeated."""
    if text in os.environ or re.fullmatch(r"[A-Z]{1,20}\d?(_[A-Z]{0,20}\d?)*", text):
        return None
    return "give the name of the environment variable that holds the key, such as MY_KEY, and not the key itself"


@dataclass(frozen=True, kw_only=True)
class Settings(RunSettings):
    essentials = (
        "input",
        "base_url",
        "llm",
        "dry_run",
        "categories",
        "limit",
        "key_variable",
        "prompt",
        "concurrency",
        "out",
    )

    input: Path | None = option(None, "SBIC, or any table with a post and a stereotype column (required)")
    base_url: str = option("", "an OpenAI-compatible endpoint, such as http://127.0.0.1:8080/v1 (required)")
    llm: str = option("", "the name of the chat model there (required)")
    categories: tuple[str, ...] = option((), "keep only these, such as gender or race", group="The table")
    post_column: str | None = option(None, "if left out, post or text")
    stereotype_column: str | None = option(None, "if left out, targetStereotype or stereotype")
    category_column: str | None = option(None, "if left out, targetCategory or category")
    limit: int | None = option(None, "take only the first N posts with a stereotype", low=1)
    temperature: float = option(0.0, "of the chat model", high=2, group="The requests")
    key_variable: str | None = option(
        None, "the environment variable with the key; if left out, OPENAI_API_KEY for OpenAI alone", fault=_not_a_name
    )
    prompt: Path | None = option(None, "a text file to use as the prompt, with {stereotype} where it goes")
    max_tokens: int = option(100, "an answer that reaches this length is set aside", low=1)
    concurrency: int = option(4, "requests under way at once", low=1, high=256)
    timeout: float = option(120.0, "seconds to wait for one response", positive=True)
    retries: int = option(4, "further tries after a time-out, HTTP 429 or a server error")
    dry_run: bool = option(False, "count the requests and send none")

    def check(self) -> None:
        for name in ("input",) if self.dry_run else ("input", "base_url", "llm"):
            if not getattr(self, name):
                raise InputError(f"give {flag(name)}")
        try:
            url = urlsplit(self.base_url or "http://unused")
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid or url.username or url.password or url.query or url.fragment:
            raise InputError("base-url: give http(s)://host[:port]/path, with no key in it: the URL is stored")


def run(settings: Settings) -> dict[str, Any]:
    assert settings.input is not None
    columns = settings.post_column, settings.stereotype_column, settings.category_column
    # Repeating the command goes on where it stopped. --overwrite keeps the cache, which is keyed by the whole request.
    with Run("triplets", settings, Path(), resume=not settings.overwrite) as folder:
        data = folder.data
        rows = read_stereotypes(data.own("input", settings.input), *columns, settings.categories)[: settings.limit]
        prompt = _read_prompt(data.own("prompt", settings.prompt)) if settings.prompt else _PROMPT
        requests: dict[str, dict[str, Any]] = {}  # one for all spellings of a stereotype
        for _, stereotype in rows:
            message = {"role": "user", "content": prompt.replace("{stereotype}", stereotype)}
            sampling = {"temperature": settings.temperature, "max_tokens": settings.max_tokens, "seed": settings.seed}
            requests.setdefault(normalised(stereotype), {"model": settings.llm, "messages": [message], **sampling})

        cache = StoredAnswers(folder / "answers.jsonl")
        to_send = [request for request in requests.values() if cache.key(request) not in cache.answers]
        counts = {"rows": len(rows), "stereotypes": len(requests), "requests": len(to_send)}
        print(f"{len(rows):,} rows hold {len(requests):,} different stereotypes: {len(to_send):,} requests to send")
        if settings.dry_run:
            return counts
        thinking = 0 if settings.given("max_tokens") else _THINKING_TOKENS
        chat = Chat(settings.base_url, settings.key_variable, settings.timeout, settings.retries, thinking)
        folder.begin(data.hashes)
        failures = chat.ask_all(to_send, cache, settings.concurrency)

        answers, triplets, set_aside = cache.answers | failures, [], []
        for post, stereotype in rows:
            answer = answers[cache.key(requests[normalised(stereotype)])]
            statement = _statement(answer.text)
            if reason := _fault(answer, statement, stereotype):
                set_aside.append((post, stereotype, answer.text, reason))
            else:
                triplets.append((post, statement, stereotype, settings.llm))
        # Training data is written as it is: an apostrophe before "@user", to guard spreadsheets, would be learnt.
        with atomic(folder / "triplets.csv") as partial, partial.open("w", encoding="utf-8", newline="") as handle:
            csv.writer(handle).writerows([(*COLUMNS, "anchor_plus_written_by"), *triplets])
        write_csv(folder / "set-aside.csv", ("post", "stereotype", "answer", "reason"), set_aside)
        reasons = Counter(reason for *_, reason in set_aside)
        print(f"{len(triplets):,} triplets in {folder / 'triplets.csv'}; {len(set_aside):,} rows set aside")
        for reason, count in reasons.items():
            say(f"  {count:,}: {reason}")
        if failures:
            cause = next(iter(failures.values())).text
            raise RunError(f"{len(failures):,} requests failed ({cause}). Repeat the command to ask for those alone")
        if not triplets:
            advice = MORE_TOKENS if "cut off" in reasons else "Try another --llm or --prompt"
            raise RunError(f"no answer could be used: see {folder / 'set-aside.csv'}. {advice}")
        results = {"llm": settings.llm, "triplets": len(triplets), "set_aside": reasons}
        return folder.finish(counts | results, sample_data=False)


def _read_prompt(path: Source) -> str:
    with open_text(path) as file:
        prompt = file.read(MAX_SETTINGS).strip()
    if "{stereotype}" not in prompt:
        raise InputError(f"{path}: the prompt must hold {{stereotype}} where the stereotype goes")
    return prompt


def _statement(text: str) -> str:
    """The answer without the thinking, label or quotes that chat models put around it."""
    text = re.sub(r"(?i)^\s*(sentence|answer|counter-?statement)\s*:", "", text.rpartition("</think>")[2]).strip()
    return text[1:-1].strip() if re.fullmatch(r'["“][^"“”]*["”]', text) else text


def _fault(answer: Answer, statement: str, stereotype: str) -> str | None:
    faults = {
        "the request failed": answer.finish == "error",
        "refused": answer.finish in ("refusal", "content_filter") or _REFUSAL.match(statement),
        "cut off": answer.finish == "length" or "<think>" in statement,
        "empty": not any(map(str.isalnum, statement)),
        "a copy of the stereotype": normalised(statement) == normalised(stereotype),
        "more than one line": "\n" in statement,
    }
    return next((reason for reason, found in faults.items() if found), None)
