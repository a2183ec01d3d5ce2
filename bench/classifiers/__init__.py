"""The benchmarks of a classifier, and what they share.

answers.py    runs a classifier on rows, and scores its answers. Every benchmark here goes through it.
dev.py        accuracy on a task's dev rows, and agreement on pairs; attack.py gives the same under attack
groups.py     mistakes by group on the user's own rows; classes.py gives them class by class
hatecheck.py, identity.py and swaps.py are the standard suites
"""
