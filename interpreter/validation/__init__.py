"""Finding every broken rule before anything runs."""
