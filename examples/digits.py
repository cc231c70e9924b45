"""Train a network after Graham's "Fractional Max-Pooling" on scikit-learn's 8x8 digits.

As in the paper, 2x2 convolutions that widen linearly alternate with maxima over random,
overlapping cells at a ratio of sqrt(2), and a test averages several passes, each over new cells.
Adam shortens the training. Needs torch and scikit-learn.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from fracpool.nn import FractionalCellMaxPool2d

EPOCHS, BATCH, PASSES = 20, 32, 12
WIDTH, LEAK = 32, 1 / 3


def convolution(inputs, outputs, size):
    layer = nn.Conv2d(inputs, outputs, size)
    nn.init.kaiming_normal_(layer.weight, LEAK)
    return nn.Sequential(layer, nn.LeakyReLU(LEAK))


def pooling():
    return FractionalCellMaxPool2d(2**0.5, overlapping=True, always_random=True)


def network():
    return nn.Sequential(
        nn.ZeroPad2d(2),  # 12 pixels a side
        convolution(1, WIDTH, 2),
        pooling(),  # 11 to 7
        convolution(WIDTH, 2 * WIDTH, 2),
        pooling(),  # 6 to 4
        convolution(2 * WIDTH, 3 * WIDTH, 2),
        pooling(),  # 3 to 2
        convolution(3 * WIDTH, 4 * WIDTH, 2),
        convolution(4 * WIDTH, 5 * WIDTH, 1),
        nn.Flatten(),
        nn.Linear(5 * WIDTH, 10),
    )


def train(model, images, labels):
    optimizer = torch.optim.Adam(model.parameters(), lr=0.002)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)
    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for batch in torch.randperm(len(images)).split(BATCH):
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        schedule.step()
        print(f"epoch {epoch}: loss {total / len(images):.4f}")


def test(model, images, labels):
    with torch.inference_mode():
        passes = torch.stack([model.eval()(images).softmax(1) for _ in range(PASSES)])
    # A batch shares its cells, so one pass can be lucky: take the mean accuracy of them all.
    single = (passes.argmax(2) == labels).float().mean()
    averaged = (passes.mean(0).argmax(1) == labels).float().mean()
    print(f"accuracy on {len(labels)} held-out digits")
    print(f"  1 pass: {single:.1%}")
    print(f"  {PASSES} passes: {averaged:.1%}")


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # these layers are too small to share out
    digits = load_digits()
    images = digits.images[:, None].astype("float32") / 16
    split = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split)
    model = network()
    train(model, train_images, train_labels)
    test(model, test_images, test_labels)


if __name__ == "__main__":
    main()
