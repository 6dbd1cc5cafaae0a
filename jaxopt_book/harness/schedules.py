"""Factors on the learning rate, by the fraction of training that is done."""

import optax

_WARM_UP_PERCENT = 5


def _in_percent(schedule: optax.Schedule) -> optax.Schedule:
    return lambda done: schedule(100 * done)


_warm_up = optax.linear_schedule(0.0, 1.0, _WARM_UP_PERCENT)
_fall = optax.linear_schedule(1.0, 0.0, 100 - _WARM_UP_PERCENT)

SCHEDULES: dict[str, optax.Schedule] = {
    "linear": optax.linear_schedule(1.0, 0.01, 1),  # Equation 8.14
    "constant": optax.constant_schedule(1.0),
    "cosine": optax.cosine_decay_schedule(1.0, 1),
    "warmup-linear": _in_percent(optax.join_schedules([_warm_up, _fall], [_WARM_UP_PERCENT])),
    "warmup-constant": _in_percent(_warm_up),
    "warmup-cosine": _in_percent(
        optax.warmup_cosine_decay_schedule(0.0, 1.0, _WARM_UP_PERCENT, 100)
    ),
}
