"""`python docs/sentiment_data.py DATA` writes SST's sentences with two classes, less the neutral ones."""

import sys
from pathlib import Path

from minbert.io import read_table, write_csv

CLASSES = {"0": "NEGATIVE", "1": "NEGATIVE", "3": "POSITIVE", "4": "POSITIVE"}

if __name__ == "__main__":
    for split in "train", "dev":
        columns = {name: [name] for name in ("sentence", "sentiment")}
        table = read_table(Path(sys.argv[1], f"multitask/ids-sst-{split}.csv"), columns)
        rows = [(text, CLASSES[label]) for text, label in zip(*table.columns.values(), strict=True) if label in CLASSES]
        write_csv(Path(f"sentiment-{split}.csv"), ["text", "label"], rows)
