def merge(target, patch):
    """A JSON merge patch, as RFC 7386 has it."""
    if not isinstance(patch, dict):
        return patch
    old = target if isinstance(target, dict) else {}
    return {
        k: merge(old.get(k), patch[k]) if k in patch else old[k] for k in old | patch if patch.get(k, 0) is not None
    }
