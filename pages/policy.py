"""What a policy-gradient agent does and learns from, and how far back its gradients reach."""

from rlviz.ui import policy
from rlviz.ui.policy_imitation import imitation_curves, is_student, offer_imitation
from rlviz.ui.policy_reach import gradient_reach
from rlviz.ui.shell import choose_view, page_run

run = page_run("pg", about="What a policy does, and how far its gradients reach", otherwise=offer_imitation)

views = ["Learning", "Episode", "Gradient reach", "Imitation"]
first = "Imitation" if is_student(run) else "Learning"
view = choose_view(views, first)

if view == "Learning":
    policy.learning(run)
elif view == "Episode":
    policy.episode(run)
elif view == "Gradient reach":
    gradient_reach(run)
else:
    if is_student(run):
        imitation_curves(run)
    offer_imitation(run)
