"""A pretend device that runs `tiny_cnn` with one fault: its first RESCALE rounds down.

Usage: python examples/device.py DUMP_DIR [--fused]

It saves every tensor as `.npy`. With `--fused` it acts like a real NPU, and saves only its two
activations, as bare bytes in NCHW with the channels padded to 16.
"""

import json
import sys
from pathlib import Path

import numpy as np

TEST = Path(__file__).with_name("tiny_cnn")


def constants() -> dict[str, np.ndarray]:
    block = json.loads((TEST / "model.json").read_text())["regions"][0]["blocks"][0]
    return {
        tensor["name"]: np.frombuffer(bytes(tensor["data"]), tensor["type"].lower())
        .reshape(tensor["shape"])
        .astype(np.int64)
        for tensor in block["tensors"]
        if "data" in tensor
    }


def convolve(x: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
    padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(1, 2))
    return np.asarray(np.einsum("nhwcyx,oyxc->nhwo", windows, weight) + bias)


def rescale(x: np.ndarray, multiplier: np.ndarray, shift: np.ndarray, rounds: bool) -> np.ndarray:
    half = 1 << (shift - 1) if rounds else 0
    return np.asarray(np.clip((x * multiplier + half) >> shift, -128, 127))


def main(folder: Path, is_fused: bool) -> None:
    c, t = constants(), {}
    image = np.array(json.loads((TEST / "image.json").read_text())["data"])
    t["conv1"] = convolve(image, c["weight1"], c["bias1"])
    t["scaled1"] = rescale(t["conv1"], c["multiplier1"], c["shift1"], rounds=False)
    t["relu"] = np.maximum(t["scaled1"], 0)
    t["conv2"] = convolve(t["relu"], c["weight2"], c["bias2"])
    t["scaled2"] = rescale(t["conv2"], c["multiplier2"], c["shift2"], rounds=True)
    t["pooled"] = t["scaled2"].reshape(1, 4, 2, 4, 2, 2).max(axis=(2, 4))
    folder.mkdir(parents=True, exist_ok=True)
    if is_fused:
        for name in ("relu", "pooled"):
            padded = np.pad(t[name], [(0, 0), (0, 0), (0, 0), (0, -t[name].shape[3] % 16)])
            padded.transpose(0, 3, 1, 2).astype(np.int8).tofile(folder / f"{name}.bin")
        return
    for name, tensor in t.items():
        np.save(folder / f"{name}.npy", tensor.astype(np.int32 if "conv" in name else np.int8))


if __name__ == "__main__":
    main(Path(sys.argv[1]), "--fused" in sys.argv[2:])
