"""Train a Keras network with fractional pooling on scikit-learn's 8x8 handwritten digits.

Halving twice would leave 2x2 pixels. A ratio of 1.3 goes from 8 to 6 to 4, over new regions at
every step. Needs keras, scikit-learn, and the backend that KERAS_BACKEND names.
"""

import keras
from keras import layers
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fracpool.keras import FractionalAvgPooling2D, FractionalMaxPooling2D

EPOCHS, BATCH = 12, 32


def convolution(filters):
    return layers.Conv2D(filters, 3, padding="same", activation="relu")


def main():
    keras.utils.set_random_seed(0)
    digits = load_digits()
    images = digits.images[..., None].astype("float32") / 16
    split = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
    train_images, test_images, train_labels, test_labels = split

    model = keras.Sequential(
        [
            keras.Input(images.shape[1:]),
            convolution(16),
            FractionalMaxPooling2D(1.3),
            convolution(32),
            FractionalAvgPooling2D(1.3),
            layers.Flatten(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(0.005), "sparse_categorical_crossentropy", metrics=["acc"])
    model.fit(train_images, train_labels, batch_size=BATCH, epochs=EPOCHS, verbose=2)
    accuracy = model.evaluate(test_images, test_labels, verbose=0)[1]
    print(f"held-out accuracy: {accuracy:.1%} of {len(test_labels)} digits")


if __name__ == "__main__":
    main()
