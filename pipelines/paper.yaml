# The analysis of Oota, Trouvain, Alexandre and Hinaut, "MEG Encoding using Word Context Semantics in
# Listening Stories", Interspeech 2023. [code] marks a choice taken from the authors' scripts, and [ours]
# one that neither they nor the paper settle. For new work start from meg_masc.yaml: this test rejects
# too often (docs/error-rates.md).
name: Oota et al. 2023
out: ../runs/paper

data:
  bids: ../../meg-masc                          # your copy of MEG-MASC
  subjects: [01, 02, 03, 04, 05, 06, 07, 08]    # [code]
  session: 0                                    # [code]

preprocessing:
  baseline: [-0.2, 0]
  clip: [5, 95]
  reject: null

models:
  cm: {kind: complexity}
  pos: {kind: pos}
  dep: {kind: dep}
  glove: {kind: static, vectors: ../../glove.6B.300d.txt}   # your copy; see docs/features.md
  # bert-base-uncased, layer 7; a word's vector is the mean of its tokens [code].
  past{context}: {kind: contextual, layer: 7, direction: past, context: [1, 2, 3, 4, 5, 20]}
  future{context}: {kind: contextual, layer: 7, direction: future, context: [5, 20]}
  "{direction}5_lag{lag}": {kind: contextual, layer: 7, direction: [past, future], context: 5, lag: [1, 2, 3]}
  # The ridge that is subtracted is fitted on the other stories [ours].
  past5_minus_{removed}: {kind: residual, of: past5, removed: [past1, past2, past3]}
  future5_minus_{removed}: {kind: residual, of: future5, removed: [future1, future2, future3]}

features:
  future{context}: {kind: contextual, layer: 7, direction: future, context: [1, 2, 3]}

encoding:
  folds: story      # with a nested search over a wide grid of penalties [ours]
  slopes: false

test:
  null: shuffle     # blocks of 10 words within a story, and FDR over subjects and models [code]
  deconvolve: false
  n_permutations: 5000
