"""A Go program that serves Google's fake of Pub/Sub."""
