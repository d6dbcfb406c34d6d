"""`python -m dlm_jax` is the `dlm` command."""

import sys

from dlm_jax.cli.main import main

sys.exit(main())
