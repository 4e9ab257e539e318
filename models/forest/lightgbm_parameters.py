"""Checks the job's `forest.lightgbm` entries, and gives them LightGBM's main names and types.

LightGBM only warns of an unknown name, and ignores an alias where the main name is set too.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, cast

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from clickforest.runtime import imports
from clickforest.runtime.errors import nearest, quoted

Parameters = dict[str, bool | int | float | str]

_Integer = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_Count = Annotated[int, Field(ge=0, lt=2**31)]
_PositiveCount = Annotated[int, Field(gt=0, lt=2**31)]
_Amount = Annotated[float, Field(ge=0)]
_Share = Annotated[float, Field(gt=0, le=1)]
_Chance = Annotated[float, Field(ge=0, le=1)]

_ACCEPTED: list[tuple[object, str]] = [
    (Literal["gbdt", "gbrt", "dart", "goss"], "boosting"),
    (Literal["bagging", "goss"], "data_sample_strategy"),
    (Literal["cpu", "gpu", "cuda"], "device_type"),
    (Annotated[float, Field(gt=0)], "learning_rate"),
    (Annotated[int, Field(ge=2, le=1 << 15)], "num_leaves"),
    (Annotated[int, Field(ge=2, lt=2**31)], "max_bin num_grad_quant_bins"),
    (_PositiveCount, "num_iterations min_data_in_bin bin_construct_sample_cnt num_gpu"),
    (_Count, "min_data_in_leaf bagging_freq"),
    (_Integer, "max_depth max_drop num_threads verbosity gpu_platform_id gpu_device_id"),
    (_Integer, "seed bagging_seed feature_fraction_seed extra_seed drop_seed data_random_seed"),
    (_Amount, "lambda_l1 lambda_l2 min_gain_to_split min_sum_hessian_in_leaf path_smooth"),
    (_Amount, "cegb_tradeoff cegb_penalty_split"),
    (float, "max_delta_step histogram_pool_size"),
    (_Share, "bagging_fraction feature_fraction feature_fraction_bynode top_rate other_rate"),
    (_Chance, "drop_rate skip_drop"),
    (bool, "extra_trees xgboost_dart_mode uniform_drop deterministic gpu_use_dp"),
    (bool, "force_col_wise force_row_wise is_enable_sparse enable_bundle use_missing"),
    (bool, "feature_pre_filter use_quantized_grad quant_train_renew_leaf stochastic_rounding"),
]
_TYPES = {name: kind for kind, names in _ACCEPTED for name in names.split()}

_REFUSED = {
    "the trees are fitted with the objective that `task` sets": (
        "objective num_class is_unbalance scale_pos_weight sigmoid boost_from_average reg_sqrt "
        "alpha fair_c poisson_max_delta_step tweedie_variance_power pos_bagging_fraction "
        "neg_bagging_fraction"
    ),
    "validation rows already choose how many trees are kept": (
        "metric early_stopping_round early_stopping_min_delta first_metric_only"
    ),
    "the scorer has only constant leaves and plain numerical splits": (
        "linear_tree linear_lambda zero_as_missing categorical_feature cat_l2 cat_smooth "
        "max_cat_threshold max_cat_to_onehot min_data_per_group"
    ),
    "the trees' columns are embeddings and counts, and not the job's features": (
        "monotone_constraints monotone_constraints_method monotone_penalty feature_contri "
        "interaction_constraints max_bin_by_feature forcedsplits_filename forcedbins_filename "
        "cegb_penalty_feature_lazy cegb_penalty_feature_coupled ignore_column"
    ),
}
_REASONS = {name: reason for reason, names in _REFUSED.items() for name in names.split()}
_ONLY_WITH = {
    "dart": ("drop_rate", "skip_drop", "max_drop", "drop_seed", "uniform_drop"),
    "goss": ("top_rate", "other_rate"),
}


def resolve(given: Mapping[str, object]) -> Parameters:
    """The entries under their main names. Raises ValueError for one that would not take effect."""
    aliases = imports.lightgbm().basic._ConfigAliases._get_all_param_aliases()
    main_names = {alias: name for name in aliases for alias in aliases[name]}
    resolved: Parameters = {}
    written: dict[str, str] = {}
    for key, raw in given.items():
        if key not in main_names:
            usable = [alias for name in _TYPES for alias in aliases[name]]
            raise ValueError(f"unknown parameter {quoted(key)}; {nearest(key, usable)}")
        name = main_names[key]
        if name not in _TYPES:
            reason = _REASONS.get(name, "it has no part in fitting the forest")
            raise ValueError(f"{quoted(key)} cannot be set: {reason}")
        value = _typed(key, raw, _TYPES[name])
        if resolved.setdefault(name, value) != value:
            raise ValueError(f"{quoted(written[name])} and {quoted(key)} are one parameter")
        written[name] = key
    _check_together(resolved)
    return resolved


def merged(defaults: Parameters, resolved: Parameters) -> Parameters:
    """The user's parameters over ours, with what they need to take effect."""
    implied: Parameters = {}
    if resolved.get("force_row_wise"):
        implied["force_col_wise"] = False
    if "bagging_fraction" in resolved:
        implied["bagging_freq"] = 1  # At its default of 0, LightGBM does no bagging.
    return defaults | implied | resolved


def _typed(key: str, raw: object, kind: object) -> bool | int | float | str:
    """A job file's values are all text."""
    adapter: TypeAdapter[bool | int | float | str]
    adapter = TypeAdapter(cast(type, kind), config=ConfigDict(allow_inf_nan=False))
    try:
        return adapter.validate_python(raw.lower() if isinstance(raw, str) else raw)
    except ValidationError as failure:
        expected = failure.errors()[0]["msg"].removeprefix("Input ")
        raise ValueError(f"{quoted(key)} {expected}, not {quoted(raw)}") from None


def _check_together(resolved: Parameters) -> None:
    """Grows one tiny tree, so that LightGBM refuses now what it would refuse after training."""
    lightgbm = imports.lightgbm()
    modes = (resolved.get("boosting"), resolved.get("data_sample_strategy"))
    for mode, names in _ONLY_WITH.items():
        for name in names:
            if name in resolved and mode not in modes:
                raise ValueError(f"{quoted(name)} has no effect without `boosting: {mode}`")
    quick: Parameters = {"num_iterations": 1, "num_threads": 1, "verbosity": -1}
    x = np.random.default_rng(0).normal(size=(1000, 2))
    parameters = merged({"feature_pre_filter": False}, resolved) | quick
    try:
        lightgbm.train(parameters, lightgbm.Dataset(x, x[:, 0]))
    except lightgbm.basic.LightGBMError as error:
        raise ValueError(f"LightGBM refuses these parameters: {str(error).strip()}") from None
