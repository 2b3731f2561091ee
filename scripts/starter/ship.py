"""Make a trained model the bundled `starter`: in float16, and with the starter's own card."""

import argparse

from stepaudio.hub import STARTER
from stepaudio.model import load_model, save_model

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="the model folder of a run")
    model, codec = load_model(parser.parse_args().model)
    card = (STARTER / "README.md").read_bytes()
    save_model(model.half(), codec, STARTER, replace=True)
    (STARTER / "README.md").write_bytes(card)
