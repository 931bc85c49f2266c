import matplotlib
import torch

matplotlib.use("Agg")
# Tests run in several processes, and their tensors are too small to gain from threads.
torch.set_num_threads(1)
