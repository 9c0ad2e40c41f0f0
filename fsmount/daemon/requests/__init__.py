"""The handlers of the requests on the socket, by subject. Importing a module registers its handlers."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
