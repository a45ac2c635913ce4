"""The console's pages, each with the forms that it posts."""
