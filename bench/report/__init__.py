"""Results for people: the terminal's table, report.html and its charts."""
