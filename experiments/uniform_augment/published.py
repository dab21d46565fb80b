"""Error rates in percent, from "UniformAugment" (LingChen et al., 2020, arXiv:2003.14348)."""

from __future__ import annotations

METHODS = ("baseline", "cutout", "auto", "pba", "faa", "rand", "uniform")
TABLE_NUMBERS = {"cifar10": 2, "cifar100": 3, "imagenet": 4}
_TABLES: dict[str, dict[str, tuple[float | None, ...]]] = {
    "cifar10": {
        "wrn-40-2": (5.6, 4.1, 3.7, None, 3.6, None, 3.75),
        "wrn-28-10": (3.9, 3.1, 2.6, 2.6, 2.7, 2.7, 2.67),
        "shake-26-2x32d": (3.6, 3.0, 2.5, 2.5, 2.5, None, 2.49),
        "shake-26-2x96d": (2.9, 2.6, 2.0, 2.0, 2.0, 2.0, 1.90),
    },
    "cifar100": {
        "wrn-40-2": (26.0, 25.2, 20.7, None, 20.6, None, 20.99),
        "wrn-28-10": (18.8, 18.4, 17.1, 16.7, 17.3, 16.7, 17.18),
        "shake-26-2x96d": (17.1, 16.0, 14.3, 15.3, 14.6, None, 15.01),
    },
    "imagenet": {
        "resnet-50": (23.7, None, 22.4, None, 22.4, 22.4, 22.37),
        "resnet-200": (21.5, None, 20.0, None, 19.4, None, 19.6),
    },
}
MODELS = {data: tuple(table) for data, table in _TABLES.items()}
SWEPT = ("cifar10", "wrn-28-10")  # the data and model of Table 6 and Figure 1

ERRORS = {
    (data, model, method): error
    for data, table in _TABLES.items()
    for model, errors in table.items()
    for method, error in zip(METHODS, errors, strict=True)
    if error is not None
} | {(*SWEPT, "narrow"): 2.77, (*SWEPT, "wide"): 2.99}
