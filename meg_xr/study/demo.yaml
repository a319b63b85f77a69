# Simulated MEG: a response to BERT's vector of each word, given the four before it, is planted
# 300 ms after onset over left temporal sensors. Edit this file and run it again: only new work is done.
name: Demo on simulated MEG
out: .
data:
  bids: bids
models:
  length: {kind: length}
  bert_past{context}: {kind: contextual, layer: 7, direction: past, context: [1, 5]}
  bert_future5: {kind: contextual, layer: 7, direction: future, context: 5}
test:
  n_permutations: 2500
  clusters: true
  cluster_threshold: 4  # above the default of 2, so that noise beside this strong effect does not widen its cluster
  population: false  # three subjects are too few for a claim about new listeners
