from pm_agents.cli import main

main()
