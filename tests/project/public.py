"""Every public name, with its object."""

import evenhand as eh

MODULES = [eh, eh.solvers, eh.multipliers, eh.torch]
PUBLIC = {name: getattr(module, name) for module in MODULES for name in module.__all__}
