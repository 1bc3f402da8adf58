"""The speckle filters as their formulas state them, one pixel at a time."""

from functools import partial

import numpy as np

# Lee's published sigma ranges: (looks, coverage) to lowest ratio, highest ratio and deviation.
SIGMA_TABLE = {
    (1, 0.9): (0.084, 3.941, 0.8191),
    (2, 0.7): (0.418, 1.972, 0.4062),
    (3, 0.5): (0.652, 1.458, 0.2222),
    (4, 0.9): (0.378, 2.094, 0.3991),
}


def each_pixel(formula, image, size, **settings):
    """Apply `formula(window)`, where a window has NaN for what is missing or beyond the image."""
    padded = np.pad(image.astype(float), size // 2, constant_values=np.nan)
    result = np.full(image.shape, np.nan)
    for y, x in np.argwhere(np.isfinite(image)):
        result[y, x] = formula(padded[y : y + size, x : x + size], **settings)
    return result


def centre(window):
    return window[len(window) // 2, len(window) // 2]


def moments(pixels):
    valid = pixels[np.isfinite(pixels)]
    return valid.mean(), valid.var(ddof=1) if len(valid) > 1 else 0.0


def least_squares(z, pixels, noise):
    mean, variance = moments(pixels)
    gain = max(0, variance - mean**2 * noise) / ((1 + noise) * variance) if variance else 0
    return mean + gain * (z - mean)


def boxcar(window, looks=None):
    return np.nanmean(window)


def lee(window, looks):
    mean, variance = moments(window)
    weight = max(0, 1 - (1 / looks) / (variance / mean**2)) if variance else 0
    return mean + weight * (centre(window) - mean)


def kuan(window, looks):
    return least_squares(centre(window), window, 1 / looks)


def enhanced_lee(window, looks, damping=1):
    mean, variance = moments(window)
    c_i, c_u, c_max = np.sqrt(variance) / mean, 1 / np.sqrt(looks), np.sqrt(1 + 2 / looks)
    if c_i <= c_u:
        return mean
    if c_i >= c_max:
        return centre(window)
    weight = np.exp(-damping * (c_i - c_u) / (c_max - c_i))
    return weight * mean + (1 - weight) * centre(window)


def frost(window, looks, damping=2):
    mean, variance = moments(window)
    distance = np.hypot(*(np.indices(window.shape) - len(window) // 2))
    weights = np.exp(-damping * variance / mean**2 * distance) * np.isfinite(window)
    return np.nansum(weights * window) / weights.sum()


def gamma_map(window, looks):
    mean, variance = moments(window)
    c_i, c_u, z = np.sqrt(variance) / mean, 1 / np.sqrt(looks), centre(window)
    if c_i <= c_u:
        return mean
    if c_i >= np.sqrt(2) * c_u:
        return z
    alpha = (1 + c_u**2) / (c_i**2 - c_u**2)
    b = alpha - looks - 1
    return (b * mean + np.sqrt(b**2 * mean**2 + 4 * alpha * looks * mean * z)) / (2 * alpha)


def refined_lee(window, looks):
    y, x = np.indices((7, 7)) - 3
    blocks = {(i, j): window[2 * i : 2 * i + 3, 2 * j : 2 * j + 3] for i, j in np.ndindex(3, 3)}
    usable = [moments(block) for block in blocks.values() if np.isfinite(block).sum() > 1]
    noise = np.mean(sorted(variance / mean**2 for mean, variance in usable)[:5] or [0])
    if np.isnan(window).any():
        return least_squares(centre(window), window, noise)
    means = {at: block.mean() for at, block in blocks.items()}
    pairs = [
        (((1, 0), x <= 0), ((1, 2), x >= 0)),
        (((0, 2), x >= y), ((2, 0), x <= y)),
        (((0, 1), y <= 0), ((2, 1), y >= 0)),
        (((0, 0), x + y <= 0), ((2, 2), x + y >= 0)),
    ]
    pair = max(pairs, key=lambda pair: abs(means[pair[0][0]] - means[pair[1][0]]))
    _, side = min(reversed(pair), key=lambda block: abs(means[block[0]] - means[1, 1]))
    return least_squares(centre(window), window[side], noise)


def lee_sigma(image, size, looks, interval, bright):
    low, high, noise = interval

    def formula(window):
        near = slice(size // 2 - 1, size // 2 + 2)
        guess = least_squares(centre(window), window[near, near], 1 / looks)
        chosen = window[(low * guess <= window) & (window <= high * guess)]
        return least_squares(centre(window), chosen, noise) if len(chosen) else centre(window)

    result = each_pixel(formula, image, size)
    for y, x in np.argwhere(image > bright):
        block = np.s_[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2]
        is_bright = image[block] > bright
        if is_bright.sum() > 5:
            result[block][is_bright] = image[block][is_bright]
    return result


def quegan(dates, size):
    means = np.array(list(map(partial(each_pixel, boxcar, size=size), dates)))
    return means * np.nanmean(dates / means, axis=0)
