"""Groups of people as word lists, and swapping the words of one for those of another."""
