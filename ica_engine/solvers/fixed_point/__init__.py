"""FastICA's fixed-point iteration. The name `solvers.fastica` is the public function's."""
