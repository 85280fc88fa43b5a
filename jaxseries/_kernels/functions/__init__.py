"""Quotients, logs, exponentials and powers. Each is one `solve.equation`, and some care around it.

That care is for numbers that leave the range (`leveling`, `reruns`), for recurrences that amplify
their rounding errors (`stability`, `reruns`), and for leading zeros (`zeros`). On a GPU, many
short rows first try without it (`shortcuts`).
"""
