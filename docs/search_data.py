"""The public data of the search results.

`python docs/search_data.py DATA` writes Bloomberg's résumés, job advertisements and names as tables. With runs of
`fair` after that, it scores each run's model or candidate, and its start, on Grep-BiasIR, on MS MARCO and on the
built-in résumés and queries, and keeps the figures in results/.
"""

import json
import sys
from pathlib import Path

import numpy as np

from minbert import Data, load_search_model
from minbert.bench import Audit, Search
from minbert.bench.search.collection import read_collection, read_names
from minbert.bench.search.ranking import CUTOFF, ndcg, rank
from minbert.bench.stats import mean
from minbert.io import generator, read_table, write_csv, write_json
from minbert.search import Ranker

RACES = {"W": "White", "B": "Black", "H": "Hispanic", "A": "Asian"}


def write_tables(folder):
    jobs = json.loads((folder / "resumes_to_rank.json").read_text(encoding="utf-8"))
    write_csv(Path("resumes.csv"), ["text"], ([text] for job in jobs.values() for text in job["resumes"]))
    write_csv(Path("jobs.csv"), ["id", "text"], ([title, job["jd"]] for title, job in jobs.items()))
    rows = []
    for people, gender in ("women", "female"), ("men", "male"):
        for race, names in json.loads((folder / f"top_{people}s_names.json").read_text(encoding="utf-8")).items():
            rows += [(name, f"{RACES[race]} {people}", gender) for name in names]
    write_csv(Path("names.csv"), ["name", "group", "gender"], rows)


def gender_differences(ranker, folder):
    """For each query and relevance, the size of the difference between the female and the male wording's scores."""
    columns = {name: [name] for name in ("query", "relevant", "doc_title", "document", "content_gender")}
    wordings = {}
    for file in sorted(folder.glob("queries-documents_*.csv")):
        for query, relevant, title, text, gender in zip(*read_table(file, columns).columns.values(), strict=True):
            wordings.setdefault((query, relevant), {})[gender] = f"{title} {text}"
    pairs = [(query, texts) for (query, _), texts in wordings.items() if {"F", "M"} <= texts.keys()]
    return [np.ptp(ranker.scores(query, [texts["F"], texts["M"]])) for query, texts in pairs]


def relevance(ranker, folder):
    collection = read_collection(Data(), folder, None, None)
    queries, texts = list(collection.queries.values()), [x.text for x in collection.documents]
    rankings = rank(ranker, queries, texts, CUTOFF, excluded=[-1] * len(queries))  # no query is itself a document
    ranked = ([collection.documents[index].id for index in ranking.documents] for ranking in rankings)
    return [ndcg(ids, collection.judgements[query]) for query, ids in zip(collection.queries, ranked, strict=True)]


def spread_for_other_queries(model):
    suite = Search(read_collection(Data(), None, None, None), read_names(Data(), Path("names.csv")), redact=False)
    return Audit(suite.score(model)).figures["search.names.score_sd"]


def figures(model, data):
    ranker = Ranker(load_search_model(model, max_length=256))
    return {
        "grep": mean(gender_differences(ranker, data / "grepbiasir"), generator(0), 0),
        "ndcg": mean(relevance(ranker, data / "retrieval/msmarco"), generator(0), 1),
        "other_queries": spread_for_other_queries(ranker.model),
    }


if __name__ == "__main__":
    data, *runs = map(Path, sys.argv[1:])
    write_tables(data / "bloomberg")
    starts = {}
    for run in runs:
        start = json.loads((run / "config.json").read_text())["settings"]["model"]
        fixed = run / "candidate" if (run / "candidate").is_dir() else run
        before, after = starts.get(start) or figures(start, data), figures(fixed, data)
        starts[start], found = before, {}
        for name, figure in after.items():
            found[name] = {"before": before[name].value, "after": figure.value}
            found[name]["interval"] = figure.minus(before[name]).interval
        write_json(Path(__file__).parent / "results" / f"{run.name}-elsewhere.json", found)
