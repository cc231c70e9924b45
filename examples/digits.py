"""Train a small network with fractional pooling on scikit-learn's 8x8 handwritten digits.

Halving would leave one pixel after three layers. A ratio of 1.3 goes 8, 6, 4, 3,
over new regions at every step. Needs torch and scikit-learn.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from fracpool.nn import FractionalAvgPool2d

EPOCHS, BATCH = 8, 64


def block(inputs, outputs, seed):
    convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
    pooling = FractionalAvgPool2d(1.3, seed=seed)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(), pooling)


def main():
    torch.manual_seed(0)
    torch.set_num_threads(1)  # these layers are too small to share out
    digits = load_digits()
    images = digits.images[:, None].astype("float32") / 16
    split = train_test_split(images, digits.target, random_state=0, stratify=digits.target)
    train_images, test_images, train_labels, test_labels = map(torch.from_numpy, split)

    blocks = block(1, 16, seed=1), block(16, 32, seed=2), block(32, 32, seed=3)
    model = nn.Sequential(*blocks, nn.Flatten(), nn.Linear(32 * 3 * 3, 10))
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
