"""Train a small network with fractional pooling on scikit-learn's 8x8 handwritten digits.

Halving twice would leave 2x2 pixels. A ratio of 1.3 goes from 8 to 6 to 4,
over new regions at every step. Needs torch and scikit-learn.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from fracpool.nn import AdaptiveAvgPool2d, FractionalAvgPool2d

EPOCHS, BATCH = 8, 64


def block(inputs, outputs):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # these layers are too small to share out
    digits = load_digits()
    images = digits.images[:, None].astype("float32") / 16
    split = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split)

    model = nn.Sequential(
        block(1, 16),
        block(16, 32),
        FractionalAvgPool2d(1.3, seed=1),
        block(32, 32),
        FractionalAvgPool2d(1.3, seed=2),
        block(32, 32),
        AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 10),
    )
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, EPOCHS)

    for epoch in range(1, EPOCHS + 1):
        total = 0.0
        for batch in torch.randperm(len(train_images)).split(BATCH):
            loss = nn.functional.cross_entropy(model(train_images[batch]), train_labels[batch])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.item() * len(batch)
        schedule.step()
        print(f"epoch {epoch}: loss {total / len(train_images):.4f}")

    with torch.inference_mode():
        right = model.eval()(test_images).argmax(1) == test_labels
    print(f"held-out accuracy: {right.float().mean():.1%} of {len(right)} digits")


if __name__ == "__main__":
    main()
