"""TargetRebind at ℓ, in every cell (i_P, i_L, i_R). Most figures draw on it (§3, §4)."""
