"""Polarize's two recipes.

balanced.py    ours: the batch, the targets and the loss
templates.py   its sentences, from templates.toml and neutral.txt
vocabulary.py  the words that it asks to agree
paper.py       the paper's: the batch and the loss
triplets.py    reading the triplets that both can train on
settings.py    each recipe's flags and defaults
"""
