"""A user's operators, one for each way of defining them."""

import torch

print("a library may print as it loads")


@torch.library.custom_op("catalog_test::bare", mutates_args=(), device_types="cpu")
def bare(x: torch.Tensor) -> torch.Tensor:
    return x + 1


@torch.library.custom_op("catalog_test::whole", mutates_args=())
def whole(x: torch.Tensor) -> torch.Tensor:
    return x * 2


whole.register_fake(torch.empty_like)
whole.register_autograd(lambda context, grad: grad * 2)
whole.register_vmap(lambda info, dims, x: (whole(x), dims[0]))

library = torch.library.Library("catalog_test", "FRAGMENT")
library.define('scale_(Tensor(a!) self, str how="a, b)") -> Tensor(a!)')
library.impl("scale_", lambda self, how="": self.mul_(2), "CPU")
library.define('scale(Tensor self, str how="a, b)") -> Tensor')
library.impl("scale", lambda self, how="": self * 2, "CompositeImplicitAutograd")
