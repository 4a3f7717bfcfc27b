randomness = dict(seed=0)
default_hooks = dict(
    logger=dict(interval=50),
    checkpoint=dict(interval=1000, max_keep_ckpts=3, save_best="auto"),
)
visualizer = dict(vis_backends=[dict(type="TensorboardVisBackend")])
