from probrec.cli.main import main

raise SystemExit(main())
