"""Swap the pooling of a pretrained ResNet-50 for fracpool's: the same answers, and the time.

Needs torch, transformers and scikit-image, and downloads the weights (100 MB) once.
"""

import argparse
import copy
import statistics
import time

import skimage.data
import torch
from transformers import AutoModelForImageClassification

from fracpool.nn import replace_pools

MODEL = "microsoft/resnet-50"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def photograph():
    """A cat, cropped to a square and normalised as the model was trained."""
    pixels = torch.from_numpy(skimage.data.chelsea()[:, 75:375]) / 255
    pixels = (pixels - torch.tensor(IMAGENET_MEAN)) / torch.tensor(IMAGENET_STD)
    batch = pixels.permute(2, 0, 1)[None]
    return torch.nn.functional.interpolate(batch, 224, mode="bilinear", antialias=True).contiguous()


def classify(model, image):
    """The logits, and the gradient of the best one with respect to the image."""
    image = image.clone().requires_grad_()
    logits = model(image).logits[0]
    return logits.detach(), torch.autograd.grad(logits.max(), image)[0]


def pooling_layers(model):
    return [module for module in model.modules() if "Pool" in type(module).__name__]


def compare_answers(models, image):
    answers = [classify(model, image) for model in models.values()]
    for (name, model), (logits, _) in zip(models.items(), answers, strict=True):
        best = int(logits.argmax())
        print(f"{name}: {model.config.id2label[best]} ({logits.softmax(0)[best]:.1%})")
    print("largest difference, over the largest value")
    for name, before, after in zip(("logits", "input gradients"), *answers, strict=True):
        print(f"  {name}: {(after - before).abs().max() / before.abs().max():.1e}")


def time_once(model, batch):
    """The seconds that one forward pass spends in pooling, and in all."""
    marks, hooks = [], []
    for layer in pooling_layers(model):
        hooks.append(layer.register_forward_pre_hook(lambda *_: marks.append(-time.perf_counter())))
        hooks.append(layer.register_forward_hook(lambda *_: marks.append(time.perf_counter())))
    with torch.inference_mode():
        start = time.perf_counter()
        model(batch)
        total = time.perf_counter() - start
    for hook in hooks:
        hook.remove()
    return sum(marks), total


def compare_times(models, batch, rounds):
    """Take turns, in alternating order, so that a noisy spell hits both models alike."""
    times = {name: [] for name in models}
    for model in models.values():
        time_once(model, batch)  # compiles the kernels
    for turn in range(rounds):
        for name in sorted(models, reverse=turn % 2 == 1):
            times[name].append(time_once(models[name], batch))
    print(f"forward pass on a batch of {len(batch)}, median of {rounds} rounds")
    for part, label in enumerate(("pooling", "whole model")):
        before, after = ([run[part] for run in runs] for runs in times.values())
        ratio = statistics.median(b / a for b, a in zip(before, after, strict=True))
        print(
            f"  {label}: {1e3 * statistics.median(before):.2f} ms before, "
            f"{1e3 * statistics.median(after):.2f} ms after; {ratio:.2f}x round by round"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-timing", action="store_true", help="only compare the answers")
    parser.add_argument("--batch", type=int, default=4, help="images per timed pass")
    parser.add_argument("--rounds", type=int, default=30, help="timed passes of each model")
    args = parser.parse_args()

    original = AutoModelForImageClassification.from_pretrained(MODEL).eval().requires_grad_(False)
    # The copy shares the weights, so neither model gains from where they lie in memory.
    replaced = replace_pools(copy.deepcopy(original, {id(p): p for p in original.parameters()}))
    pairs = zip(original.modules(), replaced.modules(), strict=True)
    print(f"layers replaced: {sum(type(a) is not type(b) for a, b in pairs)}")

    models, image = {"before": original, "after": replaced}, photograph()
    compare_answers(models, image)
    if not args.no_timing:
        compare_times(models, image.repeat(args.batch, 1, 1, 1), args.rounds)


if __name__ == "__main__":
    main()
