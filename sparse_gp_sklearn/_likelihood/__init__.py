"""How observations arise from the latent function, and the distribution of a new one."""
