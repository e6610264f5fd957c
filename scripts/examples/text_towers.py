"""Match shoppers' queries to products: a pretrained PyTorch text encoder is one tower, and a table of ids the other.

The encoder, all-MiniLM-L6-v2 by Sentence Transformers (Apache 2.0), comes from the Hugging Face hub, and needs
`pip install transformers`. The queries are synthetic, and those that are held out use words that training never saw.
"""

import argparse
import itertools

import numpy as np
from transformers import AutoModel, AutoTokenizer

import containers as nn
from parallel import Processes, Threads

ENCODER, WIDTH, TEMPERATURE = "sentence-transformers/all-MiniLM-L6-v2", 384, 0.1
# For each kind of product, its word in training and its word in the held-out queries.
KINDS = {"sofa": "couch", "bicycle": "bike", "sneakers": "running shoes", "mug": "coffee cup", "rug": "carpet"}
COLOURS = ["red", "green", "blue", "black"]
TRAINING_PHRASES = ["{}", "buy {}", "cheap {}", "{} on sale", "looking for a {}", "best {} this year"]
HELD_OUT_PHRASES = ["where can I order a {}", "{} with free delivery"]


def queries(tokenizer, kinds, phrases) -> tuple[dict, np.ndarray]:
    """The tokens of each phrase for each product, and that product's number."""
    products = [f"{colour} {kind}" for kind, colour in itertools.product(kinds, COLOURS)]
    texts = [phrase.format(product) for phrase in phrases for product in products]
    return dict(tokenizer(texts, padding=True, return_tensors="np")), np.arange(len(texts)) % len(products)


def mean_of_tokens(encoder, tokens: dict):
    mask = tokens["attention_mask"][..., None]
    return (encoder(**tokens).last_hidden_state * mask).sum(1) / mask.sum(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--encoder", default=ENCODER, help="its name on the hub, or a folder")
    parser.add_argument("--device", default="cpu", help="where the encoder runs, such as cuda")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--processes", action="store_true", help="give each tower a process of its own")
    options = parser.parse_args()
    tokenizer, encoder = AutoTokenizer.from_pretrained(options.encoder), AutoModel.from_pretrained(options.encoder)
    tokens, chosen = queries(tokenizer, KINDS, TRAINING_PHRASES)
    catalogue, before = np.unique(chosen), encoder.encoder.layer[0].output.dense.weight.detach().clone()

    nn.manual_seed(0)
    text = nn.Sequential(nn.Torch(encoder, options.device, mean_of_tokens), nn.Normalize())
    product = nn.Sequential(nn.Embedding(len(catalogue), WIDTH), nn.Normalize())
    asked = {name: nn.Input(("queries", "tokens"), "int64") for name in tokens}
    offered = nn.Input(("products",), "int64")
    vectors = nn.Towers({"text": text, "product": product})((asked, offered))
    model = nn.Model((asked, offered), vectors[0] @ vectors[1].T / TEMPERATURE)

    # The encoder is only nudged, while the table starts from nothing.
    optimizers = [nn.Adam(lr=2e-5, params="towers.text.*"), nn.Adam(lr=0.3, params="towers.product.*")]
    engine, strategy = (Processes(workers=2), "branch") if options.processes else (Threads(), "auto")
    with engine, nn.Trainer(model, nn.CrossEntropyLoss(), optimizers, engine=engine, strategy=strategy) as trainer:
        batches = [
            (({name: own[rows] for name, own in tokens.items()}, catalogue), chosen[rows])
            for rows in np.split(np.random.default_rng(0).permutation(len(chosen)), 4)
        ]
        trainer.fit(batches, epochs=options.epochs)

    tokens, chosen = queries(tokenizer, KINDS.values(), HELD_OUT_PHRASES)
    accuracy = (model((tokens, catalogue)).argmax(1) == chosen).mean()
    print(f"right product for held-out synthetic queries: {accuracy:.3f} (chance: {1 / len(catalogue):.3f})")
    moved = (encoder.encoder.layer[0].output.dense.weight - before).abs().max()
    print(f"the PyTorch encoder has the trained weights, which moved by up to {moved:.1e}")


if __name__ == "__main__":
    main()
