"""Makes more empty files than are allowed."""

import honest

for number in range(10_050):
    (honest.OUTPUT / str(number)).touch()
