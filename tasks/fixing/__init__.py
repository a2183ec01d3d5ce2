"""The one job behind `--task fair`: a model, rows and a scorer give a model and a verdict.

job.py         the job, from start to end
scorer.py      what a scorer is. Those in scorers/ read the rows, split them, and say which figures are the gaps.
fix.py         what a method is. Those in methods/ are named in registry.py.
candidates.py  tries each method at several strengths, the cheapest first
crossfit.py    does that by nested cross-validation, for methods that change only the head
choice.py      picks among what was tried
report.py      says all this in words

The verdict comes from the rule that judges every report, in bench/report/decision.py.
"""
