"""Training a classifier, which `multitask` and `fair` share.

objective.py  the loss: the task's, SMART's two terms, and fairness
batches.py    which rows a step takes, and how they become a batch
stage.py      the order of the tasks, SMART's ε and teacher, and the epoch that is kept
schedule.py   the recipes
The other files read the data and write the predictions.
"""
