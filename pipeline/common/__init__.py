"""What several parts of the pipeline use. It imports none of them."""
