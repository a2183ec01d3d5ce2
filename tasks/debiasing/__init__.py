"""The one job behind `polarize`, `debias` and `compare`, and its methods."""
