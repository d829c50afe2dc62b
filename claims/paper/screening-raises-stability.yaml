statement: "Held-out features that are predicted to be clean have a higher absolute stability on fresh contexts than those predicted to be messy, at p < 0.05."
source: "Duan, arXiv:2606.08365, abstract (GPT-2 gains most cleanly, and Pythia mainly on stability)"
group: paper
studies: [gpt2-small, gpt2-mini, pythia-70m]
statistic: {groups: screen, y: fresh_stability_abs}
holds: {p_below: 0.05}
