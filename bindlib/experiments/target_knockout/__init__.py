"""TargetRebind with attention to the target at i_R cut (§F)."""
