"""Tuning: a sweep that chooses its own trials, and then checks its best one against the defaults on fresh seeds.

`space` and `plan` say what to try, `search` asks Optuna, and `runner` trains on the sweep's pool. `trials` is the
stored progress, from which `conclusion` and `effects` work out what was found. Only `search` imports Optuna.
"""
