"""The embedder now lives in `par_worker.search`."""

from par_worker.search import shared_embedder as shared_embedder
