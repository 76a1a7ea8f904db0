"""Real kubelets behind simulated BMCs, in namespaces of their own. docs/lab.md describes it."""
