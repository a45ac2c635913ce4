from procs.cli.main import main

main()
