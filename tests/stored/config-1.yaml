version: 1
global: {precision: w8a8, calibrator: minmax, per_channel: true, symmetric: false, reduce_range: false}
op_types: {MatMul: {calibrator: mse}}
regexes: {'fc\d': {calibrator: percentile, percentile: 99.9}}
names: {fc1: {calibrator: minmax, output: {scale: 0.05, zero_point: 0}}}
order: [{scope: '', op_type: MatMul, index: 1, config: w8}]
