"""The generated stubs of `par.v1.Agent`. Authors import them from `par_worker.protos`."""
