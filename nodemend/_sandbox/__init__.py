"""A real control plane and a real Redis on loopback, with simulated machines. The engine never imports this."""
