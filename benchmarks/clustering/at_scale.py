"""Times clustering and concept scores, each as a whole process, on a store made by search/mixtures.py.

    python -m benchmarks.clustering.at_scale DIRECTORY prepare cluster concepts new-row sheet

`prepare` gives the synthetic vectors a text encoder: a BERT of 12 layers with random weights, as wide as the
vectors. It also converts that encoder, which happens once on a machine.
"""

import sys
import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa

import placelens
from benchmarks.search.at_scale import measure_command
from placelens.pipeline.encoder_config import EncoderConfig
from placelens.pipeline.query_embedding import embed_texts
from placelens.store import Store
from placelens.store.entries import VectorSetEntry

TEXTS = ["trees", "graffiti", "litter", "a shop", "a bus", "a fence", "a lawn", "a porch", "snow", "a crane"]
COMMANDS = {
    "cluster": ["cluster-photos", "-k", "20", "--refit"],
    "concepts": ["score-concepts", *TEXTS],
    "new-row": ["search", "--where", "bucket = -1", "--columns", "cluster,concept_trees"],
    "sheet": ["search", "--where", "cluster = 3", "--order-by", "concept_trees", "--descending"],
}


def attach_text_encoder(store: Store, directory: Path) -> None:
    import transformers

    vector_set = store.get_vector_set("photos")
    width = vector_set.dimensions
    model_config = transformers.BertConfig(
        hidden_size=width, intermediate_size=4 * width, num_attention_heads=8
    )
    transformers.BertModel(model_config).save_pretrained(directory)
    words = dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *" ".join(TEXTS).split()])
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)})
    tokenizer.save_pretrained(directory)
    config = EncoderConfig(str(directory.resolve()))
    entry = VectorSetEntry(width, config.compute_fingerprint(config.resolve_checkpoint()), config.to_entry())
    store.catalog.put_entry(f"vectors/photos/{vector_set.name}", entry.to_json())
    embed_texts(store.get_vector_set("photos"), TEXTS)


def add_row(store: Store) -> None:
    ids = pa.array([uuid.uuid4().hex])
    vector_set = store.get_vector_set("photos")
    store.table("photos").upsert_rows(pa.table({"id": ids, "bucket": [-1]}))
    vector_set.write(ids, np.random.default_rng(0).random((1, vector_set.dimensions)))


def main() -> None:
    directory = Path(sys.argv[1])
    store = placelens.open(directory / "store")
    for name in sys.argv[2:]:
        if name == "prepare":
            attach_text_encoder(store, directory / "text-encoder")
            continue
        if name == "new-row":
            add_row(store)
        if name == "concepts" and "concept_trees" in store.list_columns("photos"):
            placelens.score_concepts(store, TEXTS, drop=True)  # stored scores would be reused
        command = [sys.executable, "-m", "placelens", *COMMANDS[name], "--store", store.uri]
        print(name, measure_command(command, directory / f"{name}.txt"), flush=True)


if __name__ == "__main__":
    main()
