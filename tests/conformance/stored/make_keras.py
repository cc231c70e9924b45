"""Store a Keras model and its layers as the installed release writes them, with their answers.

    python make_keras.py FOLDER

Never make a release's files again: people hold such files, and every later release must load them.
"""

import pickle
import sys
from pathlib import Path

import keras
import numpy as np

from fracpool.keras import FractionalAvgPooling2D, FractionalMaxPooling2D


def main(folder):
    keras.utils.set_random_seed(0)
    x = np.random.default_rng(0).standard_normal((2, 20, 23, 2), "float32")
    pools = [
        FractionalMaxPooling2D(1.2, overlapping=True, seed=-5),
        FractionalAvgPooling2D((1.3, 1.2), pseudo_random=True, seed=3),
        FractionalMaxPooling2D(1.3),
        FractionalAvgPooling2D(1.44, overlapping=True),
        FractionalAvgPooling2D(1.2, deterministic=True, data_format="channels_first"),
    ]
    model = keras.Sequential([keras.Input(x.shape[1:]), keras.layers.Conv2D(4, 3), *pools])
    model.compile("adam", "mse")
    model.fit(x, np.ones((2, *model.output_shape[1:]), "float32"), epochs=3, verbose=0)

    model.save(folder / "model.keras")
    (folder / "keras_layers.pickle").write_bytes(pickle.dumps(pools))
    answers = {f"layer {number}": pool(x) for number, pool in enumerate(pools)}
    np.savez_compressed(folder / "keras_expected.npz", x=x, model=model(x), **answers)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
