"""The ways in which a kubeconfig's user can log in."""
