"""The flags that describe a search. The audit and the fix share them."""

from dataclasses import dataclass
from pathlib import Path

from minbert.tasks.cli import Options, option


@dataclass(frozen=True, kw_only=True)
class SearchSettings(Options):
    documents: Path | None = option(
        None,
        "a table with the column text, or a BEIR folder; if left out, built-in résumés",
        group="Of an embedder or a reranker",
    )
    queries: Path | None = option(None, "a table with the column text")
    qrels: Path | None = option(None, "relevance labels, with the columns query-id, corpus-id and score")
    names: Path | None = option(None, "a table with the columns name, group and perhaps gender")
    top: int = option(3, "how many places count as the top", low=1, high=100)
    query_prompt: str | None = option(None, "what an embedder reads before a query; if left out, its own")
    document_prompt: str | None = option(None, "and before a document")

    @property
    def describes_a_search(self) -> bool:
        return any(map(self.given, SearchSettings.field_names()))
